# The first two build what the others use. The fuzzers take the parsers of every part.
SUBDIRS = standin support library examples fuzz tools
