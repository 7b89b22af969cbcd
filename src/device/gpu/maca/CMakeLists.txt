moonwire_gpu(maca SIGN libmcruntime HEADER mcr/mc_runtime_api.h LIBRARY mcruntime
             ROOTS $ENV{MACA_PATH} $ENV{MACA_HOME} /opt/maca)
