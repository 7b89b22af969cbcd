/* One engine writes into another's memory and tells it so. Usually they are in two processes. */
#include <moonwire/moonwire.h>

#include <stdio.h>
#include <stdlib.h>

static void check(mw_status status)
{
    if (status != MW_OK) {
        fprintf(stderr, "%s\n", mw_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(void)
{
    /* The target offers memory. It has nothing more to do. */
    static char inbox[64];
    mw_engine target = 0;
    mw_engine_info info = MW_ENGINE_INFO;
    check(mw_engine_create(NULL, &target));
    check(mw_register(target, inbox, sizeof inbox, MW_READ_WRITE));
    check(mw_engine_query(target, &info));

    /* The initiator needs only the target's name. */
    static char greeting[] = "hello";
    mw_engine initiator = 0;
    mw_peer peer = 0;
    mw_remote_region *regions = NULL;
    size_t region_count = 0;
    check(mw_engine_create(NULL, &initiator));
    check(mw_register(initiator, greeting, sizeof greeting, MW_LOCAL_ONLY));
    check(mw_peer_open(initiator, info.name, &peer));
    check(mw_peer_regions(initiator, peer, &regions, &region_count));

    mw_entry entry = {greeting, regions[0].address, sizeof greeting};
    check(mw_run(initiator,
                 &MW_REQUEST(.peer = peer, .op = MW_WRITE, .entries = &entry, .entry_count = 1,
                             .notification = "sent", .notification_bytes = 4)));

    mw_notification *notification = NULL;
    check(mw_notification_take(target, MW_FOREVER, &notification));
    printf("%s: %s\n", (const char *)notification->data, inbox);

    mw_free(notification);
    mw_free(regions);
    check(mw_engine_destroy(initiator));
    check(mw_engine_destroy(target));
    return EXIT_SUCCESS;
}
