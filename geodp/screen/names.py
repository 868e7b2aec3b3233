"""What a column's name says about it.

Case and accents do not matter. A stem counts anywhere in a name, a word on its own or fused with `_AFFIXES`
("pickuplon"), and a bare word only where the name holds nothing else but affixes ("start_x", but not "gyro_x").
"""

import re
from functools import lru_cache
from itertools import pairwise

from geodp.columns import names_person, vocabulary, words
from geodp.screen import reasons

_COORDINATE_STEMS = """
    latitud longitud laengengrad längengrad breitengrad szerokośćgeo długośćgeo breedtegraad lengtegraad breddegrad
    lengdegrad leveysaste pituusaste latlon latlng lonlat lnglat coordin coorden coordonn koordin xcoord ycoord coordx
    coordy easting northing rechtswert hochwert ostwert nordwert wgs84 gcj02 bd09 etrs89 nad83 osgb stateplane mercator
    geometr geopoint geoloc geojson georef centroid boundingbox polyline linestring gridref
    широта долгота довгота координат 纬度 緯度 经度 経度 經度 经纬 經緯 坐标 座標 坐標 위도 경도 좌표 ละติจูด ลองจิจูด
    خطالعرض خطالطول
"""
_CODE_STEMS = "geohash pluscode openlocationcode quadkey quadbin maidenhead what3words placekey s2cell s2token h3index"
_CODE_WORDS = "h3 s2 mgrs usng olc w3w wkt wkb ewkt ewkb geom bbox utm"
# These are ordinary words too, so they count only above numbers.
_COORDINATE_WORDS = """
    lat lon lng lats lons coord coords enlem boylam lintang bujur xmin xmax ymin ymax minx maxx miny maxy ecef lambert
"""
_BARE_COORDINATE_WORDS = "x y z xy long east north breite länge laenge ost nord gps pos geo"

_PLACE_STEMS = """
    address adress anschrift indirizzo endereço street strasse hausnummer housenumber houseno postcode postalcode
    zipcode postleitzahl codepostal codigopostal codicepostale postnummer kodpocztowy intersection landmark placeid
    placename venueid venuename poiid poiname osmid osmway osmnode wayid roadname roadid buildingid buildingname
    censusblock blockgroup bssid cellid celltower towerid basestation accesspoint waypoint geofence eircode toponym
    cadast catast kadast kataster flurstück grundstück parzelle perceel fastighet matrikkel kiinteistö działk
    zählpunkt zählernummer marktlokation адрес улица кадастр 地址 住址 住所 所在地 方書 邮编 郵編 邮政编码 郵便番号
    郵遞區號 门牌 基站 地番 地号 地块 宗地 不动产 不動産番号 地名 建物名 주소 우편번호 지번 필지
    عنوان כתובת ที่อยู่ διεύθυνση
"""
_PLACE_WORDS = """
    addr adres zip postal plz cep rue calle cruce rua straat ulica dirección domicilio uprn bbl ssid essid wifi wlan lac
    ecgi enodeb poi wpt alamat osoite apn toid egid egrid ewid mpan mprn udprn usrn gnaf pnu
"""
_SPOTS = """
    place location venue poi site station stop building store shop restaurant hotel school parcel lot plot property
    premise premises dwelling house meter bag pand gebäude zähler bâtiment parcelle compteur edificio parcela predio
    contador inmueble imóvel lote particella
"""
# Sometimes one spot, sometimes a kind of place or half a country: the groups decide.
_AREA_WORDS = """
    place location loc venue site station stop building premises facility road block tract parcel neighborhood
    neighbourhood cell tile grid hex beacon ort standort haltestelle lieu lugar ubicación luogo local plaats locatie
    locality localidad localidade località lieudit paraje sitio fundort ortslage miejsce lokalita plats sted paikka
    konum lokasi spot место местоположение 地点 地點 位置 場所 站点 장소 위치
"""

_MOTION_STEMS = """
    speed velocit velocidad vitesse geschwindigkeit snelheid prędkość hastighet bearing azimut heading richtung odomet
    mileage kilometerstand displacement скорость азимут курс пробег 速度 车速 航向 方向 方位 里程 속도 방향
"""
_MOTION_WORDS = (
    "spd vel sog cog hdg brg trk crs course kurs rumbo direction odo strecke ias tas pace ascent descent climb"
)
# What may change from one street to the next, so that no sample can show it to be innocent.
_TERRAIN_STEMS = """
    distanc distanz entfernung abstand afstand odległość nearest closest altitud elevation seehöhe höhenmeter ellipsoid
    geoidheight высота расстояние 距离 距離 海拔 高程 高度 標高 고도 거리
"""
_TERRAIN_WORDS = "dist dst ele elev msl agl hae slope gradient magvar"
_BARE_MOTION_WORDS = "height höhe hoehe hoogte altura hauteur wysokość miles km kmh kph mph knots dx dy vx vy vn ve"

_IDENTIFIER_STEMS = """
    email courriel correo telephon telefon phonenum phoneno cellphone mobilephone mobilenum mobileno msisdn
    serialnum serialno seriennummer deviceserial deviceid devicename androidid advertisingid advertiserid macaddr
    ipaddr licenseplate licenceplate numberplate platenum kennzeichen immatriculation matrícula passport socialsecurity
    nationalid creditcard cardnumber firstname lastname fullname surname givenname familyname middlename nickname
    username screenname vorname nachname prénom apellido cognome birthdate dateofbirth birthday geburtsdatum
    телефон почта фамилия 电话 電話 手机 手機 邮箱 郵箱 メール 姓名 氏名 身份证 身分證 车牌 車牌 序列号 전화
    이메일 성명
"""
_IDENTIFIER_WORDS = """
    phone tel fax imei imsi iccid meid idfa idfv gaid aaid maid udid serial mac ip ipv4 ipv6 vin plate ssn iban dob
    mmsi callsign фио
"""
_NAME_WORDS = (
    "name nom nombre nome naam nazwa имя название 名称 名稱 名字 名前 이름 الاسم اسم שם ชื่อ nama フリガナ ふりがな"
)
_PEOPLE = """
    user customer client driver rider passenger owner patient person employee member contact host guest caller student
    author reporter display account device tracker collar tag vehicle
"""

_ACCURACY_STEMS = "accuracy uncertain precision genauigkeit unsicherheit incertitud incertidumbre точность 精度 정확도"

# A name with one of these is about the thing, and is not the thing: "Location Type", "speed_limit", "wind_speed".
_ABOUT = """
    type typ types kind category class status source provider method mode quality accuracy acc ac accel acceleration
    error err uncertainty precision sigma valid verified enabled flag count limit unit units has is fee price cost
    amount fare charge time timestamp date duration latency version model brand os campaign medium 类型 類型 类别
    状态 精度
"""
_NOT_TRAVEL = "wind wnd gust fan engine motor rotor download upload network link shutter clock cpu sun solar moon 风 風"

_AFFIXES = """
    pickup dropoff pick drop off up pu do start end begin stop origin orig dest destination from to src home work first
    last prev previous next current cur true raw orig original gps gnss geo map point pt center centre mid min max avg
    mean total ground gnd vertical horizontal trip step id ids code no nr num number name key index idx token value val
    deg degrees dd rad m meters metres km mi ft feet e incident
"""
_KEYS = "id key no nr number uuid guid identifier ref reference pid"
_THINGS = "produ item article titl titel titul species taxon common scientific descr job role model agency compan 商品"
_BRACKETS = re.compile(r"[(\[（].*?[)\]）]")


@lru_cache(maxsize=4096)
def _cores(name: str) -> frozenset[str]:
    """The words of a name, each also with up to two affixes taken from each end: "pickuplon" may be "lon"."""
    affixes = vocabulary(_AFFIXES) - {"e", "m", "mi", "do", "to", "no", "pt", "up"}  # too common in other words
    parts = words(name)
    cores = {*parts, "".join(parts), *(word + after for word, after in pairwise(parts) if after.isdigit())}
    for _ in range(2):
        cores |= {core[cut:] for core in cores for cut in range(1, min(len(core), 12)) if core[:cut] in affixes}
        cores |= {core[:-cut] for core in cores for cut in range(1, min(len(core), 12)) if core[-cut:] in affixes}
    return frozenset(cores)


def _has(name: str, stems: str = "", listed: str = "") -> bool:
    squashed = "".join(words(name))
    return any(stem in squashed for stem in vocabulary(stems)) or bool(_cores(name) & vocabulary(listed))


def _is_only(name: str, listed: str) -> bool:
    """Whether the name is one of the words, give or take affixes and a unit in brackets."""
    bare = _BRACKETS.sub("", name)
    others = [part for part in words(bare) if part not in vocabulary(_AFFIXES) and not part.isdigit()]
    return _has(bare, listed=listed) and (set(others) <= vocabulary(listed) or len(words(bare)) == 1)


def _is_about(name: str, listed: str = _ABOUT) -> bool:
    long = tuple(word for word in vocabulary(listed) if len(word) > 3 or not word.isascii())
    squashed = "".join(words(name))
    is_fused = squashed.endswith(long) or (listed != _ABOUT and squashed.startswith(long))
    return is_fused or not vocabulary(listed).isdisjoint(words(name))


def _labels(name: str, things: str, reach: int) -> bool:
    """Whether this is the name or the id of one of these things: "driver_name", "StationID", "id_parcelle"."""
    parts, owners = [part for part in words(name) if not part.isdigit()], vocabulary(things)
    if parts[:1] and parts[0] in ("id", "ref", "cod", "codigo", "numero", "nom", "nombre", "nome"):
        return not owners.isdisjoint(parts)
    is_fused = re.sub("(name|id|number)$", "!", "".join(parts)) in {f"{owner}!" for owner in owners}
    return is_fused or (not owners.isdisjoint(parts[-reach:]) and parts[-1] in vocabulary(f"{_KEYS} name"))


@lru_cache(maxsize=4096)
def judge_name(name: str, *, wordy: bool = False) -> str | None:
    """Why a column of this name is unsafe unless its values clear it, or None.

    `wordy` says that the column holds words rather than numbers, so that "course" is a subject and "long" an adjective.

    Examples
    --------
    >>> judge_name("pickuplon"), judge_name("Incident Zip"), judge_name("Location Type")
    ('holds coordinates', 'names the place', None)
    """
    if _has(name, _ACCURACY_STEMS, "hacc eph ehpe") and not wordy:
        return reasons.ACCURACY
    if _is_about(name) or _has(name, "utmzone"):
        return None
    if _has(name, _CODE_STEMS, _CODE_WORDS):
        return reasons.ENCODES
    if _has(name, _IDENTIFIER_STEMS, _IDENTIFIER_WORDS) or _labels(name, _PEOPLE, 3):
        return reasons.IDENTIFIES
    if not wordy and (_has(name, _COORDINATE_STEMS, _COORDINATE_WORDS) or _is_only(name, _BARE_COORDINATE_WORDS)):
        return reasons.COORDINATES
    if _has(name, _PLACE_STEMS, _PLACE_WORDS) or _labels(name, _SPOTS, 2):
        return reasons.NAMES
    moves = _has(name, _MOTION_STEMS + _TERRAIN_STEMS, f"{_MOTION_WORDS} {_TERRAIN_WORDS} alt")
    if (moves or _is_only(name, _BARE_MOTION_WORDS)) and not wordy and not _is_about(name, _NOT_TRAVEL):
        return reasons.REBUILDS
    if _is_only(name, "mail mobile handy contact") or names_person(name):
        return reasons.IDENTIFIES
    return reasons.NAMES_SOMETHING if "".join(words(name)) in vocabulary(_NAME_WORDS) else None


def is_ambiguous(name: str) -> bool:
    """Whether a suspect name might yet be that of an innocent measurement, as "height" and "speed_mbps" might."""
    if judge_name(name) == reasons.REBUILDS:
        plainly_travel = _is_only(name, f"{_MOTION_STEMS} {_MOTION_WORDS} kmh kph mph mps ms knots kn kt h s")
        return not (plainly_travel or _has(name, _TERRAIN_STEMS, _TERRAIN_WORDS))
    return judge_name(name) == reasons.COORDINATES and not _has(name, _COORDINATE_STEMS, _COORDINATE_WORDS)


@lru_cache(maxsize=4096)
def may_name_place(name: str, *, textual: bool) -> bool:
    """Whether the values may be single spots or wide areas, going by a name like "site" or "start_location".

    Above text the word may stand anywhere ("place_guess"), and a name in another spelling counts too ("name_en").
    """
    heads = [word for word in words(name) if not word.isdigit() and word not in vocabulary(_AFFIXES) - {"stop"}]
    scope = "".join(heads[-1:]) if not textual or _is_about(name) else name
    fused = " ".join(word for word in f"{_AREA_WORDS} {_NAME_WORDS * textual}".split() if not word.isascii())
    is_name = textual and not _is_about(name) and not vocabulary(_NAME_WORDS).isdisjoint(words(name)[:1])
    return is_name or _has(scope, fused, _AREA_WORDS)


def is_key_name(name: str) -> bool:
    """Whether the name is that of a record's number or key."""
    return bool(vocabulary(f"{_KEYS} index fid").intersection(words(name)))


def names_things(name: str) -> bool:
    """Whether capitalised values under this name are those of goods, species or the like, and of no person."""
    return _is_about(name) or _has(name, _THINGS)
