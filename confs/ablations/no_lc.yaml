# LGC without local consistency. The prototype loss keeps the mixed view.
hooks:
  cutmix:
    weight: 0
  prototypes: {}
