"""The import `shop/cart`, which the fixture `cart` exports from all three clusters."""

SHOP, CART = "shop", "cart.shop.svc.clusterset.local"
# North has the most Pods and the smallest weight, so a split by Pods cannot pass for 90/10.
REPLICAS = {"east": 1, "west": 1, "north": 2}
