# The first two build what the others use.
SUBDIRS = standin support suite cuda cxx memory compile opencl peers model faults spin fuzz \
	examples server embedding chat python bench kit mutants sanitizers abi install
