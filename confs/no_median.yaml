# No post-processing. To re-score a finished run: dcase-lgc evaluate RUN --conf no_median
postprocess:
  filter: none
