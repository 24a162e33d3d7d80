create extension pgcrypto;

create table customers (id serial primary key, email text unique not null, password text not null);
create table products (name text primary key, cents integer not null);
create table orders (
    id serial primary key,
    customer integer not null references customers,
    product text not null references products,
    cents integer not null,
    note text not null,
    receipt text
);

insert into customers (email, password) values ('buyer@example.com', crypt('demo-login', gen_salt('bf')));
insert into products values ('tea', 450), ('cup', 1200);
