"""The translators: one function per TF op, a file per family."""
