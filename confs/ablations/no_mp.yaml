# LGC without multiple prototypes.
hooks:
  cutmix: {}
  prototypes:
    per_class: 1
