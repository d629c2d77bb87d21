# FixMatch pseudo-labelling in place of the mean teacher's loss (Gong et al., Table 1).
hooks:
  mean_teacher: null
  fixmatch: {}
