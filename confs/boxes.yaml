# Event boxes (after Ebbers et al.) in place of the median filter, with the same settings for every class.
postprocess:
  filter: boxes
