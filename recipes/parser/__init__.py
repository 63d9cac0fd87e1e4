"""A compact dependency parser and tagger for CoNLL-U."""
