# Rarer classes weigh more in the supervised loss. To choose the weights: table: {Speech: 0.5, Dishes: 2}
hooks:
  class_weights: {}
