# Confident mean teacher, in place of the mean teacher's loss.
hooks:
  mean_teacher: null
  cmt: {}
