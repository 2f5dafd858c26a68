SUBDIRS = hello pipeline loops cxx cublas server model thumbnail-server embedding-server \
	chat-server

EXTRA_DIST = common/size.h python/server.py
