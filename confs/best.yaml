# A recipe that combines several methods, without outside data. docs/best.md has the evidence for each ingredient.
hooks:
  cutmix: {}
  prototypes:
    fewest_anchors: 0.02
  filteraug: {}
  time_shift: {}
training:
  select_by: teacher
  report: teacher
postprocess:
  filter: tuned
  clip_mask: true
