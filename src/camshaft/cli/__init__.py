"""The camshaft command: one thin module per subcommand."""
