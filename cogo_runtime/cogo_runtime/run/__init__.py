"""Plans a run, carries it out and stores it."""
