//! Paths as text, as debug info and `/proc` give them.

/// `cart.cc:212` for `/src/shop/cart.cc:212`.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}
