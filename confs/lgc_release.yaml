# LGC as its authors' code runs it, which departs from the paper in these ways.
hooks:
  cutmix: {}
  prototypes:
    background: true
    true_labels: true
    momentum: 0.996
training:
  select_by: teacher
  obj_metric_weak: false
  median_window: [3, 28, 7, 4, 7, 22, 48, 19, 10, 50] # DESED's classes in alphabetical order
