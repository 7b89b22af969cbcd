moonwire_gpu(musa SIGN libmusa HEADER musa_runtime.h LIBRARY musart
             ROOTS $ENV{MUSA_HOME} /usr/local/musa LINK musa)
