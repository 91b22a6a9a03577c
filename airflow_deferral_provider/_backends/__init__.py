"""One module or package for each kind of source. They use the public kit, as those of users do."""
