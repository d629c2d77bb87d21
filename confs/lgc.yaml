# LGC as its paper describes it (Li et al., ICASSP 2024). The hooks' defaults are the paper's values.
hooks:
  cutmix: {}
  prototypes: {}
