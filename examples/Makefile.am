SUBDIRS = hello pipeline loops cxx cublas server thumbnail-server embedding-server

EXTRA_DIST = common/size.h
