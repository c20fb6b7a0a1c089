"""Many runs: a search over config keys, on this machine or on a Ray cluster."""
