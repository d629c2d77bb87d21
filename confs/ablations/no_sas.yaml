# LGC without selective anchor sampling: every confident frame is an anchor.
hooks:
  cutmix: {}
  prototypes:
    selective: false
