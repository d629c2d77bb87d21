# The official 2022 baseline: a CRNN with a mean teacher and mixup.
# The schema's defaults are that system, so this conf changes nothing. docs/configuration.md lists every key.
