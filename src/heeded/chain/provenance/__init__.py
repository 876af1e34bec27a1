"""What led to a use. Start with `causes`, which searches the `passages` in an actor's `context` for a `naming`."""
