"""Reading a `db.json`.

The models put each record's keys in the order in which the original's tools show them, add the
fields that are null at first, and make a float of each amount that is one there.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from envhub.envs.tau.domains import Domain
from envhub.envs.tau.domains.airline import Cabin, Passenger, Payment
from envhub.envs.tau.domains.database import Tables
from envhub.io.jsonstream import read_object
from envhub.validation import parse


class _Name(BaseModel):
    first_name: str
    last_name: str


class _Address(BaseModel):
    address1: str
    address2: str | None = None
    city: str
    country: str
    state: str
    zip: str


class _Profile(BaseModel):
    user_id: str
    name: _Name
    address: _Address
    email: str


class _CreditCard(BaseModel):
    source: Literal["credit_card"]
    id: str
    brand: str
    last_four: str


class _PayPal(BaseModel):
    source: Literal["paypal"]
    id: str


class _GiftCard(BaseModel):
    source: Literal["gift_card"]
    id: str
    balance: float


class _Voucher(BaseModel):
    source: Literal["gift_card", "certificate"]
    id: str
    amount: float


class _Variant(BaseModel):
    item_id: str
    options: dict[str, str]
    available: bool
    price: float


class _Product(BaseModel):
    name: str
    product_id: str
    variants: dict[str, _Variant]


class _Shopper(_Profile):
    payment_methods: dict[
        str, Annotated[_CreditCard | _PayPal | _GiftCard, Field(discriminator="source")]
    ]
    orders: list[str]


class _Item(BaseModel):
    name: str
    product_id: str
    item_id: str
    price: float
    options: dict[str, str]


class _Transaction(BaseModel):
    transaction_type: Literal["payment", "refund"]
    amount: float
    payment_method_id: str


class _Order(BaseModel):
    order_id: str
    user_id: str
    address: _Address
    items: list[_Item]
    status: str
    fulfillments: list[dict[str, Any]]
    payment_history: list[_Transaction] = Field(min_length=1)
    cancel_reason: str | None = None
    exchange_items: list[str] | None = None
    exchange_new_items: list[str] | None = None
    exchange_payment_method_id: str | None = None
    exchange_price_difference: float | None = None
    return_items: list[str] | None = None
    return_payment_method_id: str | None = None


class _Retail(BaseModel):
    products: dict[str, _Product]
    users: dict[str, _Shopper]
    orders: dict[str, _Order]


class _Bookable(BaseModel):
    status: Literal["available"]
    available_seats: dict[Cabin, int] = Field(min_length=3)
    prices: dict[Cabin, int] = Field(min_length=3)


class _Closed(BaseModel):
    model_config = ConfigDict(extra="allow")

    status: Literal["on time", "delayed", "flying", "landed", "cancelled"]


class _Flight(BaseModel):
    flight_number: str
    origin: str
    destination: str
    scheduled_departure_time_est: str
    scheduled_arrival_time_est: str
    dates: dict[str, Annotated[_Bookable | _Closed, Field(discriminator="status")]]


class _Traveler(_Profile):
    dob: str
    payment_methods: dict[str, Annotated[_CreditCard | _Voucher, Field(discriminator="source")]]
    saved_passengers: list[Passenger]
    membership: str
    reservations: list[str]


class _Leg(BaseModel):
    flight_number: str
    origin: str
    destination: str
    date: str
    price: int


class _Reservation(BaseModel):
    reservation_id: str
    user_id: str
    origin: str
    destination: str
    flight_type: str
    cabin: Cabin
    flights: list[_Leg]
    passengers: list[Passenger]
    payment_history: list[Payment]
    created_at: str
    total_baggages: int
    nonfree_baggages: int
    insurance: str
    status: str | None = None


class _Airline(BaseModel):
    flights: dict[str, _Flight]
    users: dict[str, _Traveler]
    reservations: dict[str, _Reservation]


def read_tables(path: Path, domain: Domain) -> Tables:
    model = _Retail if domain == "retail" else _Airline
    tables: Tables = parse(model, dict(read_object(path)), str(path)).model_dump()
    return tables
