# A recipe that combines several methods, without outside data. docs/best.md has the evidence for each ingredient.
hooks:
  sct: {}
  filteraug: {}
  time_shift: {}
training:
  select_by: teacher
  report: teacher
postprocess:
  filter: tuned
  clip_mask: true
