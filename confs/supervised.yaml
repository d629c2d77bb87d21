# Labelled clips only: with no hook to use them, unlabelled clips stay out of the batch.
hooks:
  mean_teacher: null
