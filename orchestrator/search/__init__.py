"""The search: its space, the Optuna study, and the trials that Ray Tune runs."""
