"""For a Trainer that takes a `module_file`. `run_fn="ca_keras.tfx_run_fn"` needs no such file."""

import ca_keras as ca

run_fn = ca.tfx_run_fn
