mod pool;
mod scheduler;
mod serving;
