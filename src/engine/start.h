/* From an engine's options to a listening engine. */
#ifndef MW_ENGINE_START_H
#define MW_ENGINE_START_H

#include <moonwire/transport.h>

/* After a failure the engine may be listening, and is taken down as any other. */
mw_status mw_core_start(mw_core *core, const mw_engine_options *options);

#endif
