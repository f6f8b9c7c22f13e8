"""The words that fill generated phones. Every person, company and street is invented."""


def _listed(text: str) -> tuple[str, ...]:
    return tuple(text.split(", "))


FIRST_NAMES = _listed(
    "Ada, Amir, Bea, Boris, Carla, Chen, Dara, Diego, Elif, Emil, Farah, Felix, Greta, Hana, Hugo, "
    "Imani, Ivan, Jonas, Juno, Kemal, Kira, Lena, Luca, Maya, Milo, Nadia, Noor, Olga, Omar, "
    "Priya, Quinn, Rafael, Rosa, Sami, Sven, Tara, Theo, Uma, Vera, Wen, Yara, Yusuf, Zoe"
)
LAST_NAMES = _listed(
    "Abara, Brandt, Castell, Dunmore, Eklund, Farrow, Galvez, Hartley, Ishida, Jansen, Kovar, "
    "Lindqvist, Moreau, Novak, Okoro, Pereira, Quill, Rahimi, Sandoval, Tanaka, Ulrich, Varga, "
    "Whitlock, Yilmaz, Zeller"
)
COMPANIES = _listed(
    "Alder Labs, Bluefin Freight, Cobalt Works, Dune Studio, Ember Foods, Fernhill Clinic, "
    "Granite Law, Harbor Print, Ivory Travel, Juniper School"
)
CITIES = _listed(
    "Lisbon, Oslo, Nairobi, Tokyo, Lima, Cairo, Sydney, Toronto, Mumbai, Seoul, Berlin, Dublin"
)
PLACES = _listed(
    "Room 12, Room 40, Main hall, Library, Corner Cafe, North Park, Town hall, Studio B, "
    "East Pier, Old Mill, Roof terrace, Garden room"
)
EVENTS = _listed(
    "Dentist, Team lunch, Yoga class, Budget review, Piano lesson, Book club, Haircut, Car "
    "service, Design review, Tennis, Eye test, Choir practice, Job interview, Pottery class, "
    "Board games, Sales call, Vet visit, Film night, Swim training, Tax meeting"
)
ALARMS = _listed(
    "Wake up, Gym, Medicine, School run, Walk the dog, Stand-up, Laundry, Call home, Water "
    "plants, Bedtime, Stretch, Bins out, Train, Lunch"
)
NOTES = _listed(
    "Groceries, Packing, Gift ideas, Picnic, Hardware store, Camping, Party, Office supplies, "
    "Garage sale, Beach day, To borrow, Moving day, Market, Road trip"
)
THINGS = _listed(
    "apples, batteries, blanket, bread, candles, charger, coffee, gloves, glue, honey, lemons, "
    "map, matches, napkins, pencils, rice, rope, scissors, soap, string, tape, tea, torch, towels"
)
SAYINGS = _listed(
    "See you soon, I am on my way, Running ten minutes late, Thanks for today, Call me when you "
    "can, Dinner is at eight, The keys are under the mat, Happy birthday, Good luck tomorrow, "
    "That works for me, I will bring the cake, The train is delayed, Meet me at the entrance, "
    "Let us talk on Monday, The parcel has arrived, Safe travels, I found your scarf"
)
SUBJECTS = _listed(
    "Quarterly report, Lease renewal, Trip photos, Workshop agenda, Draft contract, Club fees, "
    "Holiday plans, New timetable, Repair estimate, Volunteer rota, Project update, Concert "
    "tickets, Parking permit, Reading list, Menu options, Survey results"
)
PRODUCTS = {
    "Kitchen": _listed("Kettle, Toaster, Teapot, Frying pan, Lunch box, Mixing bowl, Coffee mug"),
    "Outdoors": _listed("Tent, Backpack, Lantern, Water bottle, Hammock, Umbrella, Camp chair"),
    "Electronics": _listed("Headphones, Speaker, Keyboard, Power bank, Webcam, Mouse, Radio"),
    "Home": _listed("Desk lamp, Cushion, Wall clock, Vase, Doormat, Bath towel, Mirror"),
}
COLOURS = _listed("Black, White, Blue, Green, Red")
DELIVERIES = _listed("Standard, Express, Pick up")
REPEATS = _listed("Once, Every day, Weekdays, Weekends")
REMINDERS = _listed("None, 10 minutes before, 1 hour before, 1 day before")
DEVICE_NAMES = _listed("Pocket, Comet, Walnut, Pebble, Falcon, Orbit, Maple, Nimbus, Otter, Atlas")

MAIN_SWITCHES = _listed("Wi-Fi, Bluetooth, Airplane mode, Do not disturb, Location")
SECTIONS = {
    "Network": _listed("Mobile data, Roaming, Hotspot, Data saver, Preferred network"),
    "Display": _listed("Dark theme, Auto-rotate, Night light, Brightness, Screen timeout"),
    "Sound": _listed("Vibrate for calls, Touch sounds, Charging sounds, Ringtone, Volume"),
    "Battery": _listed("Battery saver, Adaptive charging, Battery percentage"),
}
CHOICES = {
    "Preferred network": _listed("5G, 4G, 3G"),
    "Brightness": _listed("Low, Medium, High, Automatic"),
    "Screen timeout": _listed("15 seconds, 30 seconds, 1 minute, 2 minutes, 5 minutes, 10 minutes"),
    "Ringtone": _listed("Breeze, Chimes, Drizzle, Marimba, Pulse, Ripple, Sunrise"),
    "Volume": _listed("Silent, Quiet, Normal, Loud"),
}
"""The settings that are not switches."""
