"""Candidate generation. Each layer is one module that implements `base.Layer` and reads rows through a `Backend`."""
