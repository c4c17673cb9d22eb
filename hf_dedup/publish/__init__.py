"""Write a run as an output directory, a dataset card, a report, a training file or a Hub repository."""
