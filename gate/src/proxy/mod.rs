pub const ACCEPT_PAUSE: std::time::Duration = std::time::Duration::from_millis(20);
