SUBDIRS = programs server embedding chat
