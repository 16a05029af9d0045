"""How foreign loaders steer a pipe. Every look at the call stack and every patch is here."""
