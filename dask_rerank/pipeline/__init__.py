"""The jobs: each one runs stages in order and publishes what they made."""
