# LGC without global consistency.
hooks:
  cutmix: {}
  prototypes: null
