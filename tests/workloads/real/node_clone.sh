# shellcheck shell=bash disable=SC2154
# Node's main thread parses JSON and posts the objects to its workers, which mostly wait for it. Fix: it posts the text,
# and the workers parse it.
# why: producer serial; dispatchOrders
# gain: 2.1
# keeps work: no
command -v node >/dev/null || debian nodejs
[[ -f orders.json ]] ||
    seq --format '{"id":%g,"customer":"Ada Lovelace","city":"London","items":[{"sku":"A-1","price":12.5}]}' 2000 >orders.json
job node "$here/node_clone.js" "$(either objects text)"
