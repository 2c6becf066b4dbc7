"""`python -m ca_keras`."""

from ca_keras.cli.main import main

main()
