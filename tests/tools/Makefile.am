SUBDIRS = compile bench kit sanitizers install
