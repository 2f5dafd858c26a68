SUBDIRS = hello pipeline loops cublas server thumbnail-server embedding-server

EXTRA_DIST = common/size.h
