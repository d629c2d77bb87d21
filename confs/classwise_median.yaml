# A median filter for each class, a third as long as its median training event.
postprocess:
  filter: classwise_median
