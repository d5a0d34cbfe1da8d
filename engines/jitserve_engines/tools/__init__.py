"""What is done to a layer outside a server: export, build, lower its precision, profile."""
