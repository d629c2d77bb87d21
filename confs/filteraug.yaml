# FilterAugment (Nam et al.). With lgc.yaml, this is the LGC paper's "LGC + Aug".
hooks:
  filteraug: {}
