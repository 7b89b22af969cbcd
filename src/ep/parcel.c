#include "ep/parcel.h"

#include "base/common.h"

bool ep_waybill_is_sound(const ep_waybill *waybill, size_t ranks)
{
    size_t rows_of_a_token = MW_MIN(waybill->shape.experts / ranks, MW_MAX_EP_TOP_K);
    return waybill->routes <= waybill->shape.max_tokens * rows_of_a_token &&
           waybill->bytes == ep_parcel_bytes(waybill->shape, waybill->routes);
}

bool ep_routes_are_sound(const ep_route *routes, size_t count, ep_shape shape, size_t ranks)
{
    size_t own_experts = shape.experts / ranks;
    for (size_t i = 0; i < count; i++) {
        if (routes[i].expert >= own_experts || routes[i].token >= shape.max_tokens ||
            (i > 0 && !ep_route_precedes(routes[i - 1], routes[i])))
            return false;
    }
    return true;
}
