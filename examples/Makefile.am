SUBDIRS = hello pipeline loops cublas server thumbnail-server

EXTRA_DIST = common/size.h
