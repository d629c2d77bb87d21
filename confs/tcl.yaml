# A TCL-style loss on the neighbouring frames of strong clips.
hooks:
  tcl: {}
