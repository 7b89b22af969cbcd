moonwire_kernels(maca COMPILER cucc FOLDERS ${MACA_INCLUDE_DIR}/../tools/cu-bridge/bin
                 FLAGS -Xcompiler=-fPIC --fmad=false)
