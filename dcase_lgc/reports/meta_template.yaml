# What `dcase-lgc submit` can't know from your runs. It fills in the rest, and anything that you add here
# under `system:` or `results:` replaces what it would have written.
submission:
  name:          # the system's full name; for several systems, a list
  abbreviation:  # at most 10 characters; likewise
  authors:       # the first one's last name and institute make the label, Lastname_INST_task4_1
    - lastname:
      firstname:
      email:
      corresponding: true
      affiliation:
        abbreviation:
        institute:
        department:
        location:
system:
  source_code:   # a URL, or nothing
  energy_kwh:    # the official baseline's two inferences on your hardware, if you have measured them
    baseline_development_test:
    baseline_evaluation:
